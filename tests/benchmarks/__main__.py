import os

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.benchmarks.host.settings"
django.setup()

from tests.benchmarks.command import main  # noqa: E402

main()
