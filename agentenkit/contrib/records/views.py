"""The CSV of a find or a summary."""

import csv
import re
from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.http import content_disposition_header
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from agentenkit import Refused, ToolError
from agentenkit.contrib.records import values
from agentenkit.contrib.records.toolset import Records
from agentenkit.web import reopen_call

# What a spreadsheet would run as a formula, also in its full-width forms.
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# Text that it would turn into a number, and so lose leading zeros or digits.
NUMBER = re.compile(r"\s*(0\d+|\d{16,}|\d+[eE][+-]?\d+)\s*")
# Where the list separator is a semicolon, a spreadsheet starts a new cell at one, even inside these quotes.
INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*(?:[=@]|[+-]+[\w.]*[(|]))')


@transaction.non_atomic_requests
@login_not_required
@never_cache
@require_safe
def download(request: HttpRequest, call_id: UUID) -> HttpResponse:
    try:
        with reopen_call(request, call_id) as (tool, ctx, arguments):
            records = getattr(tool.function, "__self__", None)
            if not (isinstance(records, Records) and tool.name in ("find_records", "summarize_records")):
                raise Http404
            result = records.export(ctx, tool.name, arguments)
    except (Refused, ToolError) as error:
        status = error.status if isinstance(error, Refused) else 400
        return HttpResponse(str(error), "text/plain; charset=utf-8", status=status)
    disposition = content_disposition_header(as_attachment=True, filename=f"{arguments['model'].lower()}.csv")
    # Excel reads the file as UTF-8 only if it begins with a byte order mark.
    response = HttpResponse("\ufeff", "text/csv; charset=utf-8", headers={"Content-Disposition": disposition})
    writer = csv.writer(response)
    writer.writerow(heading.name for heading in result.headings)
    writer.writerows(map(cell, row) for row in result.rows)
    return response


def cell(value: Any) -> Any:
    plain = values.as_json(value)
    if plain is None or isinstance(value, int | float | Decimal) or (isinstance(value, timedelta) and value.days >= 0):
        return plain
    text = INNER_FORMULA.sub("'", plain if isinstance(plain, str) else values.dumps(plain))
    return f"'{text}" if FORMULA.match(text) or NUMBER.fullmatch(text) else text
