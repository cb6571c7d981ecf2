"""The results page's section on pipes, the service and the small install."""

from benchmarks.stored import load
from lightning_swem.artifact.markdown import table


def parts() -> dict[str, str]:
    stored = load("serving")
    service, line, full, small = (stored[part] for part in ("service", "open_pipe", "full_pipe", "small_install"))
    rows = [
        [
            "`serve`: {requests:,} requests from {clients} clients".format(**service),
            "{lost} lost and {wrong} wrong, among {distinct_answers:,} distinct answers".format(**service),
        ],
        [
            "Its speed",
            "{requests_per_second:,} requests a second; {median_ms:.0f} ms each ({p99_ms:.0f})".format(**service),
        ],
        ["`predict`: one line into an open pipe", "{median_ms:.2f} ms ({p99_ms:.2f})".format(**line)],
        [
            "The whole command on {rows:,} lines".format(**full),
            "{pipe_seconds:.1f} s from a pipe, {file_seconds:.1f} s from a file".format(**full),
        ],
        [
            "The small install",
            f"{small['added_bytes'] / 1e6:.0f} MB, or {small['all_bytes'] / 1e6:.0f} MB with the environment's own pip",
        ],
    ]
    return {"serving": table(["", "Measured"], rows), "serving_processor": stored["machine"]["processor"]}
