"""Runs the first Python example of a page of the manual."""

import re
import sys
from pathlib import Path

exec(re.search(r"```python\n(.*?)```", Path(sys.argv[1]).read_text(), re.DOTALL)[1])  # noqa: S102
