"""A report whose text and patches would break a careless page."""

from nbguard.report import Finding, Location, Patch, Report
from nbguard.report.figures import Grid, Lane, Remark

TEXT = "</pre><script>window.hacked=1</script><img src=x onerror='window.hacked=1'>\"' $x^2$ &amp;"
FIRST_CODE = f"\n# ``` \\ 猫 🙂 ${{x}}\nname = {TEXT!r}\nif name:\n\tprint((name\n  ))  \n"
SECOND_CODE = "print('second')"

REPORT = Report(
    findings=(
        Finding(
            rule="awkward",
            severity="error",
            title=TEXT,
            cause=f"`{TEXT}\n` and {TEXT}",
            advice=TEXT,
            lesson=TEXT,
            location=Location(TEXT, 1, "x" * 5000),
            figure=Grid((TEXT,) * 9, (Lane(TEXT, 1, (Remark(TEXT, faulty=True),) * 9),)),
            patches=(
                Patch(title=TEXT, code=FIRST_CODE, original=TEXT, safety="safe", effect=TEXT, checked=TEXT),
                Patch(title="second", code=SECOND_CODE, safety="changes-training", effect="y" * 500),
            ),
        ),
    )
)
