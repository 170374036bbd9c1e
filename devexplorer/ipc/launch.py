"""Runs in a helper: its entry point. It is run by path, so the working folder has no effect."""

import importlib
import importlib.util
import json
import os
import sys


def main() -> None:
    module, only_needs, import_path, parent, channel, status = json.loads(sys.argv[1])
    sys.path[:0] = import_path
    if not all(map(importlib.util.find_spec, only_needs)):
        importlib.import_module("site").main()  # a .pth file may be what finds them
    # Load the client's copy of the package, even if the client found it in its working folder.
    init = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
    spec = importlib.util.spec_from_file_location("devexplorer", init)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module("devexplorer.ipc.server").serve(module, parent, channel, status)


if __name__ == "__main__":
    main()
