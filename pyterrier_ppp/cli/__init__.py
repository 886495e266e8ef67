"""The command line: ``pyterrier-ppp`` or ``python -m pyterrier_ppp``."""

from .commands import main as main
