"""How the time to diagnose a log grows with its size: `python benchmarks/logs.py [MEGABYTES ...]`.

Each kind of log ends with one known failure. The time is the CPU's, from bytes to report.
"""

import io
import sys
import time

from nbguard.logs import diagnose_text, read_log

FAILURE = "RuntimeError: Input tensor at index 3 has invalid shape [14, 14], but expected [14, 17]\n"
FILLERS = {
    "training output": "{'loss': 0.4312, 'grad_norm': 1.52, 'learning_rate': 4.1e-05, 'epoch': 0.53}\n",
    "progress bars": "\r 50%|█████     | 3906/7814 [1:02:03<1:02:05,  1.05it/s]",
    "one endless word": "x",
    "CUDA assertions": "Indexing.cu:662: thread: [96,0,0] Assertion `srcIndex < srcSelectDimSize` failed.\n",
    "tracebacks": '[rank1]: Traceback (most recent call last):\n[rank1]:   File "a.py", line 1\nKeyError: 1\n',
    "one line of near misses": 'Error File "has invalid shape [1, 1, 1, \x1b[0;3 5%| Target 1111 ',
}


def seconds(filler: str, megabytes: float) -> float:
    unit = filler.encode()
    data = unit * int(megabytes * 10**6 / len(unit)) + b"\n" + FAILURE.encode()
    start = time.process_time()
    report = diagnose_text(read_log(io.BytesIO(data)))
    elapsed = time.process_time() - start
    assert any(finding.facts.get("last_batch") == 65 for finding in report.findings)
    return elapsed


def main(sizes: list[float]) -> None:
    diagnose_text(FAILURE)  # compiles the patterns
    print(f"{'':24}" + "".join(f"{size:>9g} MB" for size in sizes) + "   time per MB, last size against first")
    for name, filler in FILLERS.items():
        times = [seconds(filler, size) for size in sizes]
        growth = times[-1] / sizes[-1] / (times[0] / sizes[0])
        print(f"{name:24}" + "".join(f"{elapsed:>10.2f} s" for elapsed in times) + f"   {growth:.2f}×", flush=True)


if __name__ == "__main__":
    main([float(size) for size in sys.argv[1:]] or [1, 10, 100])
