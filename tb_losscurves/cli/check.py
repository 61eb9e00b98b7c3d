"""`tb-losscurves check`: findings, and an exit status for CI."""

import argparse
from typing import Any

from tb_losscurves.cli import options
from tb_losscurves.cli.output import print_json, print_text

_DESCRIPTION = """Say what went wrong in each run, and what to try.

The exit status is 1 if there is a serious finding (a non-finite loss, divergence,
not learning or overfitting), 2 on an error, and otherwise 0."""
_EXAMPLES = """examples:
  tb-losscurves check runs
  tb-losscurves check runs/nightly --ignore overfitting
  tb-losscurves check runs --fail-on warning --json"""


def register(subparsers: Any) -> None:
    from tb_losscurves.analysis.diagnose.findings import SEVERITIES, SEVERITY_OF_KIND

    summary = "diagnose runs, and fail on serious findings"
    parser = options.add_command(subparsers, "check", summary, _EXAMPLES, _DESCRIPTION)
    options.add_logdirs(parser)
    parser.add_argument(
        "--fail-on",
        choices=SEVERITIES,
        default="serious",
        help="the mildest finding that fails (default: serious)",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        choices=list(SEVERITY_OF_KIND),
        metavar="KIND",
        help=f"leave out one of {', '.join(SEVERITY_OF_KIND)}; may be repeated",
    )
    options.add_json(parser)
    parser.set_defaults(handler=_check)


def _check(arguments: argparse.Namespace) -> int:
    from tb_losscurves.analysis.diagnose.diagnosis import loss_metrics
    from tb_losscurves.analysis.diagnose.findings import SEVERITIES

    runs = options.load(arguments)
    if not any(loss_metrics(run.series) for run in runs.values()):
        raise ValueError("No run has a loss to check. Name its tag with --tag TAG=loss/train.")
    found = {
        name: [finding for finding in run.diagnose() if finding.kind not in arguments.ignore]
        for name, run in runs.items()
    }
    failing = SEVERITIES[: SEVERITIES.index(arguments.fail_on) + 1]
    failed = [name for name, findings in found.items() if any(each.severity in failing for each in findings)]
    if arguments.json:
        print_json({"failed": failed, "runs": found})
        return 1 if failed else 0

    for name, findings in found.items():
        verdict = (
            "" if findings else " no findings" if loss_metrics(runs[name].series) else " no loss to check"
        )
        print_text(f"{name}:{verdict}")
        for finding in findings:
            print_text(f"{finding.kind} ({finding.severity}): {finding.message}", indent="  ")
    print(f"\n{len(failed)} of {len(runs)} {'run' if len(runs) == 1 else 'runs'} failed.")
    return 1 if failed else 0
