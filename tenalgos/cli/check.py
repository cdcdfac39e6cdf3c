"""`tenalgos check`."""

from typing import Annotated

from typer import Option

from tenalgos.cli.output import Report

_REFERENCE = "numpy"


def check(
    backend: Annotated[
        list[str] | None,
        Option(help="A backend to check. Repeatable. Default: TENALGOS_BACKEND, else numpy."),
    ] = None,
) -> Report:
    """Run the conformance cases on NumPy, then on the backends named."""
    from tenalgos.core.selection import get_backend

    names = backend or [get_backend().name]
    for name in names:
        get_backend(name)  # refuse an unusable one before the others take their minutes

    report = Report()
    trusted = _run_cases(_REFERENCE, report)
    for name in dict.fromkeys(name for name in names if name != _REFERENCE):
        if trusted:
            _run_cases(name, report)
        else:
            report.add(name, f"not run, since {_REFERENCE} failed")
            report.fields[name] = None
    return report


def _run_cases(backend: str, report: Report) -> bool:
    """Add one backend's outcomes to `report`, and return whether all its cases passed."""
    from rich.console import Console
    from rich.text import Text

    from tenalgos import conformance

    passed, seconds, failures = 0, 0.0, {}
    with Console(stderr=True).status(Text(f"Checking {backend}")) as status:
        for done, outcome in enumerate(conformance.run(backend), start=1):
            status.update(Text(f"Checking {backend}: {done} done, last {outcome.case}"))
            seconds += outcome.seconds
            if outcome.error is None:
                passed += 1
            else:
                failures[outcome.case] = outcome.error
    for case, error in failures.items():
        report.add(backend, f"FAILED {case}: {' '.join(error.split())}")
    report.add(backend, f"{passed} passed, {len(failures)} failed")
    report.fields[backend] = {
        "passed": passed,
        "failed": len(failures),
        "failures": failures,
        "seconds": seconds,
    }
    report.failed |= bool(failures)
    return not failures
