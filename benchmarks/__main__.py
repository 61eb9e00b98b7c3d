"""Run the named benchmark modules, or all of them, each in a process of its own."""

import subprocess
import sys

RACES = ["writing", "hooks", "long_epoch", "reading", "history", "slices", "dashboard", "retrieval"]
MODULES = [*RACES, "breadth"]


def main() -> None:
    for name in sys.argv[1:] or MODULES:
        print(f"\n## {name}\n")
        if name in RACES:
            print("| Work | Ours | Against | Theirs | Ratio | Target |\n|---|---|---|---|---|---|")
        sys.stdout.flush()
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
