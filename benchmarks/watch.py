"""What `%gpu watch` adds to a cell. Needs a GPU and PyTorch."""

import statistics
import time

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from devexplorer.magics import hooks

CELLS = {
    "changes nothing": "y = 1",
    "allocates from the cache": "kept.append(torch.empty(256, device='cuda'))",
    "allocates from the driver": "kept.append(torch.empty(2**23, device='cuda'))",
    "allocates past every framework": "driver.cuMemAlloc(2**24);",
}

shell = InteractiveShell.instance()
with capture_output():
    shell.run_cell(
        "%load_ext devexplorer\nimport torch\nfrom cuda.bindings import driver\nkept ="
        " [torch.ones(1, device='cuda')]\n%gpu watch"
    )
shell.events.unregister("post_run_cell", hooks.after_cell)
for title, code in CELLS.items():
    times = []
    for _ in range(40):
        with capture_output():
            result = shell.run_cell(code)
            time.sleep(0.05)  # cells are not run back to back
            start = time.perf_counter()
            hooks.after_cell(result)
            times.append((time.perf_counter() - start) * 1000)
    low, median, high = statistics.quantiles(times)
    print(f"A cell that {title}: {median:.2f} ms ({low:.2f} to {high:.2f})")
