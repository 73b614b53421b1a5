import sys

from hushnet.conformance import check
from hushnet.errors import Error

if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
    sys.exit("Usage: python -m hushnet.conformance BACKEND")
try:
    outcome = check(sys.argv[1])
except Error as error:
    sys.exit(f"{type(error).__name__}: {error}")
for name, complaint in outcome.failed.items():
    print(f"{name}: {complaint}")
print(f"{len(outcome.passed)} passed, {len(outcome.refused)} refused, {len(outcome.failed)} failed")
sys.exit(bool(outcome.failed))
