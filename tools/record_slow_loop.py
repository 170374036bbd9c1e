"""Makes the bundled recordings of the slow loop: `python -m tools.record_slow_loop FOLDER`."""

import os
import re
import sys

from tests.support import simulated
from tests.support.docs import code_cells
from tests.support.kernel import kernel_in_new_folder

DESCRIPTIONS = {
    "slow-input": "over a training loop that makes each batch as it goes.",
    "slow-fp32": "over the same loop, with its batches ready.",
    "slow-copies": "over the same loop, with TF32.",
    "fast": "over the same loop, with TF32 and pinned memory.",
}

folder = os.path.abspath(sys.argv[1])
with kernel_in_new_folder(lambda _folder: simulated.with_our_path(os.environ)) as kernel:
    for cell in code_cells("03-what-a-cell-did"):
        kernel.run(cell.source)
        for name in re.findall(r'result\("(.*)"\)', cell.source):
            saving = f"save_recording(dx.recording(), {name!r}, {DESCRIPTIONS[name]!r}, {folder!r})"
            print(
                kernel.run(f"from tools.anonymise import *\n{saving}\nprint(dx.recording())").stdout
            )
