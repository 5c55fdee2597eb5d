"""Measure the review page's latency from a key press to the next decision, on 300-page contracts.

Requires Chromium on PATH.
"""

import statistics
import tempfile
from pathlib import Path

import paths  # noqa: F401 (makes `support` importable)
from playwright.sync_api import sync_playwright
from reporting import format_measurement, print_table
from support.browser import launch_chromium
from support.documents import write_text
from support.reviews import start_review
from support.runs import run_baseline

import contract_eval as ce

CONTRACT_COUNT = 12
CHARACTERS_PER_CONTRACT = 300 * 3000
KEY_PRESS_COUNT = 40
KEY_PRESS_INTERVAL_MS = 500
MEASURE_KEY_PRESS_SCRIPT = """async () => {
  const startTime = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "1", bubbles: true }));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const isRendered = document.querySelector("#options button") && document.querySelector("mark");
  return isRendered ? performance.now() - startTime : Infinity;
}"""


def record_long_contract_run(directory):
    """Run two simulated models on long contracts in `directory`, and return the run directory."""
    sample_contracts = ce.load_dataset("sample").contracts
    sample_text = "\n".join(contract.text for contract in sample_contracts)
    long_text = sample_text * (CHARACTERS_PER_CONTRACT // len(sample_text) + 1)
    contracts_directory = directory / "all"
    for index in range(CONTRACT_COUNT):
        write_text(contracts_directory / f"{index}.txt", f"No. {index}\n{long_text}")
    hypotheses = sample_contracts[0].hypotheses
    checklist_file = write_text(directory / "checklist.txt", "\n".join(hypotheses.values()))
    dataset = ce.load_dataset(contracts_directory, checklist=checklist_file)
    return run_baseline(dataset, ["sim/steady", "sim/cheap"], directory / "run", yes=True).path


def get_task_cpu_ms(devtools_session):
    """Return the CPU time that the page's main thread has spent on tasks, in milliseconds."""
    metrics = devtools_session.send("Performance.getMetrics")["metrics"]
    return next(1000 * metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def main():
    """Label decisions in Chromium, and print the median and the maximum latency and CPU time."""
    latencies_ms = []
    cpu_times_ms = []
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        run_directory = record_long_contract_run(Path(directory))
        with start_review(run_directory) as (_, page_url):
            page = launch_chromium(playwright).new_page()
            page.goto(page_url, wait_until="networkidle", timeout=120_000)
            page.wait_for_selector("#label-count:not(:empty)", timeout=120_000)
            devtools_session = page.context.new_cdp_session(page)
            devtools_session.send("Performance.enable", {"timeDomain": "threadTicks"})
            for _ in range(KEY_PRESS_COUNT):
                page.wait_for_timeout(KEY_PRESS_INTERVAL_MS)
                start_cpu_ms = get_task_cpu_ms(devtools_session)
                latencies_ms.append(page.evaluate(MEASURE_KEY_PRESS_SCRIPT))
                cpu_times_ms.append(get_task_cpu_ms(devtools_session) - start_cpu_ms)
    row = [
        f"{statistics.median(latencies_ms):.0f}",
        format_measurement(max(latencies_ms), ".0f", at_most=100),
        f"{statistics.median(cpu_times_ms):.0f}",
        f"{max(cpu_times_ms):.0f}",
    ]
    header = ["median ms", "max ms", "median CPU ms", "max CPU ms"]
    print_table("Latency from a key press to the next decision", header, [row])


if __name__ == "__main__":
    main()
