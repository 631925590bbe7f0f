"""Tests of what only some systems have."""

import sys

import pytest

ON_WINDOWS = sys.platform == "win32"

sends_signals = pytest.mark.skipif(ON_WINDOWS, reason="Windows has no signals between processes")
moves_an_open_folder = pytest.mark.skipif(ON_WINDOWS, reason="Windows holds on to a folder that is in use")
names_files_freely = pytest.mark.skipif(ON_WINDOWS, reason="Windows allows no such file name")
needs_a_pseudo_terminal = pytest.mark.skipif(ON_WINDOWS, reason="Windows has no pty")
windows_only = pytest.mark.skipif(not ON_WINDOWS, reason="calls Windows itself")
