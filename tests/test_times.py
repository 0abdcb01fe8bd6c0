from datetime import UTC, datetime

import pytest

from pipeline.datasets.times import Cell, read_start, read_times
from pipeline.errors import SameviewError

EVENING = datetime(2026, 3, 4, 23, 45, 10, tzinfo=UTC).timestamp()


def read(a, b=(), date_order=None):
    cameras = [
        [Cell(text, name, line) for line, text in enumerate(own, 2)] for name, own in (("a.csv", a), ("b.csv", b))
    ]
    return read_times(cameras, date_order)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("2026-03-04T23:45:10", "2026-03-04T23:45:10.000"),
        ("2026-03-04 23:45:10,25", "2026-03-04T23:45:10.250"),
        ("2026-03-04T23:45:10.123456789Z", "2026-03-04T23:45:10.123+00:00"),
        ("2026-03-04 23:45:10 +0530", "2026-03-04T23:45:10.000+05:30"),
        ("2026-03-04T23:45:10-08", "2026-03-04T23:45:10.000-08:00"),
        ("20260304T234510", "2026-03-04T23:45:10.000"),
        ("2026/03/04 23:45:10", "2026-03-04T23:45:10.000"),
        ("04.03.2026 23:45:10", "2026-03-04T23:45:10.000"),
        ("4.3.26 23:45:10", "2026-03-04T23:45:10.000"),
        ("04-Mar-2026 23:45:10", "2026-03-04T23:45:10.000"),
        ("March 4, 2026 11:45:10 pm", "2026-03-04T23:45:10.000"),
        ("3/14/2026, 12:05:10\u202fAM", "2026-03-14T00:05:10.000"),
        ("14/3/2026 12:05:10 PM", "2026-03-14T12:05:10.000"),
        (f"{EVENING:.0f}", "2026-03-04T23:45:10.000+00:00"),
        (f"{EVENING * 1000 + 250:.0f}", "2026-03-04T23:45:10.250+00:00"),
        (f"{EVENING:,.0f}", "2026-03-04T23:45:10.000+00:00"),
        ("11:45:10 PM", "23:45:10.000"),
        ("12,5", "12.500"),
        ("12.480", "12.480"),
        ("1.234,5", "1234.500"),
        ("1,234.5", "1234.500"),
        ("1 234,5", "1234.500"),
    ],
)
def test_every_form_of_time(text, printed):
    ([seconds], _), clock = read([text])
    assert clock.text(seconds) == printed
    start, clock = read_start(text)
    assert clock.text(start) == printed


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("2026-03-04T23:59:30", "05.03.2026 00:00:30"),
        ("2026-03-04T23:59:30+01:00", "2026-03-04T23:00:30Z"),
        (f"{EVENING:.0f}", f"{(EVENING + 60) * 1000:.0f}"),
        (f"{EVENING:.0f}", "2026-03-05T00:46:10+01:00"),
        ("04.03.2026 23:45:10", "3/4/2026 11:46:10 PM"),
        ("3/12/2026 11:59:30 PM", "3/13/2026 12:00:30 AM"),
        ("23:59:30", "00:00:30"),
        ("00:59:30+01:00", "00:00:30Z"),
        ("0,5", "60.5"),
        ("26-03-04 23:59:30", "26-03-05 00:00:30"),
        ("25/12/31 23:59:30", "26/01/01 00:00:30"),
        ("31/12/25 23:59:30", "01/01/26 00:00:30"),
        ("13/03/26 23:59:30", "14/03/26 00:00:30"),
        ("26-03-04 23:59:30", "2026-03-05 00:00:30"),
        ("70110", "70170"),
    ],
)
def test_two_cameras_share_an_axis(a, b):
    ([left], [arrived]), _ = read([a], [b])
    assert arrived - left == 60


def test_intervals_start_at_local_midnight():
    _, clock = read(["2026-03-04T07:07:10.3+05:45"], [f"{EVENING:.0f}"])
    assert clock.text(clock.origin) == "2026-03-04T00:00:00.000+05:45"


def test_a_doubtful_date_is_refused_only_where_it_matters(caplog):
    ([left], [arrived]), clock = read(["3/4/2026 11:45:10 PM"], ["03/04/2026 23:46:10"])
    assert (arrived - left, clock.text(left)) == (60, "23:45:10.000")
    assert "--date-order" in caplog.text

    overnight = ["3/4/2026 11:59:30 PM"], ["3/5/2026 12:00:30 AM"]
    with pytest.raises(SameviewError, match=r"a\.csv, line 2.*--date-order"):
        read(*overnight)
    for date_order, days_between in (("mdy", 0), ("dmy", 29)):
        ([left], [arrived]), _ = read(*overnight, date_order)
        assert arrived - left == 60 + days_between * 86_400
    with pytest.raises(SameviewError, match=r"--start.*day or the month"):
        read_start("3/4/2026 11:45:10 PM")


def test_times_of_day_round_the_clock_need_dates_unless_they_start_at_midnight():
    hours = [f"{hour}:30:00" for hour in range(24)]
    (seconds, _), _ = read(hours)
    assert seconds == [1800 + 3600 * hour for hour in range(24)]
    with pytest.raises(SameviewError, match=r"line 19.*Add dates"):
        read(hours[7:] + hours[:7])


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (["2026-03-04T23:45:10Z"], ["2026-03-04T23:46:10"], r"b\.csv, line 2.*no time zone.*a\.csv, line 2"),
        (["2026-03-04T23:45:10"], [f"{EVENING:.0f}"], r"a\.csv, line 2.*no time zone.*1970"),
        (["2026-03-04T23:45:10"], ["12.5"], r"b\.csv, line 2.*seconds from a start.*a date and time"),
        (["2026-03-04T23:45:10", "23:45:11"], [], "line 3.*no date"),
        (["1", "soon"], [], "line 3.*'soon' cannot be read"),
        (["2026-03-04"], [], "cannot be read"),
        (["2026-02-30T10:00:00"], [], "no real date"),
        (["13/3/2026 10:00:00", "3/14/2026 10:00:00"], [], "line 3.*no real date"),
        (["2026-03-04 13:00:00 PM"], [], "no such hour"),
        (["20260304234510"], [], "neither seconds nor milliseconds"),
        (["1e999"], [], "lost its last digits"),
        (["1.77267E+12"], [], "lost its last digits"),
        (["45:10.3"], [], "lost its date and hour"),
        (["04.03.2026 23:45", "04.03.2026 23:46"], [], "no seconds"),
        (["46085.98970", "46085.99012"], [], "count of days"),
        (["070150"], ["070155"], "time of day or a count of seconds"),
        (["70150"], ["70210"], "time of day or a count of seconds"),
        (["235950.5"], ["10.5"], "time of day or a count of seconds"),
        (["12 5"], [], "not a number"),
        (["950", "1,020"], [], "line 3.*decimals or thousands"),
    ],
)
def test_times_that_could_mislead_are_refused(a, b, message):
    with pytest.raises(SameviewError, match=message):
        read(a, b)


def test_a_lone_short_date_may_have_its_year_first():
    ([seconds], _), clock = read(["26-03-04 23:45:10"])
    assert clock.text(seconds) == "23:45:10.000"
    assert read(["26-03-04 23:45:10Z"], date_order="ymd")[0][0] == [EVENING]


@pytest.mark.parametrize("text", ["0700", "1730", "7.30", "070150", "26-03-04 07:00:00"])
def test_a_start_that_could_mislead_is_refused(text):
    with pytest.raises(SameviewError, match=r"--start.*Write it as"):
        read_start(text)


def test_a_start_in_seconds():
    assert [read_start(text)[0] for text in ("0", "20", "3600", "1730s")] == [0, 20, 3600, 1730]
