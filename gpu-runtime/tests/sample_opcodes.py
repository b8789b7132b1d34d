"""Prints a regular expression for a sample of a suite: the first, the middle and the last case of each opcode."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path


def main(suite: Path) -> None:
    cases: dict[str, list[str]] = defaultdict(list)
    for name, row in sorted(json.loads((suite / "index.json").read_text()).items()):
        for opcode in row["ops"]:
            cases[opcode].append(name)
    chosen = sorted({names[at] for names in cases.values() for at in (0, len(names) // 2, -1)})
    escaped = [re.sub(r"([^\w-])", r"\\\1", name) for name in chosen]
    print(f"^({'|'.join(escaped)})$")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
