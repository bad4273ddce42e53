"""The memory that `report` and `compare` take on a sweep of 10,000 cases."""

import json
import random
import tempfile
from pathlib import Path

from driving import measure_process

metrics = {"seconds": 1e-4, "speedup": 1.5, "speedup_low": 1.4, "speedup_high": 1.6}
metrics |= {"verdict": "faster", "p_value": 0.0, "checked": True}
rows = (
    {"case": {"n": number % 100 + 1, "m": number // 100}, "device": "cpu", "variant": variant}
    | {"check": "timing", "part": "forward", "status": "pass", "reason": None, "summary": "100 us"}
    | {"metrics": metrics if variant == "mine" else {"seconds": 1.5e-4}}
    | {"samples": [round(random.random() * 1e-4, 9) for _ in range(500)]}
    for number in range(10_000)
    for variant in ("plain", "mine")
)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "results.json")
    with path.open("w") as file:
        file.write('{"format": 1, "spec": "sweep", "environment": {"torch": "2"}, "results": [\n')
        file.writelines(
            f"{',' if index else ''}{json.dumps(row)}\n" for index, row in enumerate(rows)
        )
        file.write("]}")
    for words in (["report", path, "-o", Path(folder, "page.html")], ["compare", path, path]):
        print(
            words[0],
            "{:.0f} s, {:.0f} MB".format(*measure_process("-m", "specgen", *words)),
            flush=True,
        )
