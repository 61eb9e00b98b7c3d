"""Run the named benchmark modules, or all of them, each in a process of its own."""

import subprocess
import sys

MODULES = ["writing", "hooks", "reading", "history", "dashboard", "retrieval", "breadth"]


def main() -> None:
    for name in sys.argv[1:] or MODULES:
        print(
            f"\n## {name}\n\n| Work | Ours | Against | Theirs | Ratio | Target |\n|---|---|---|---|---|---|"
        )
        sys.stdout.flush()
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
