import sys

from tb_losscurves.cli import main

sys.exit(main())
