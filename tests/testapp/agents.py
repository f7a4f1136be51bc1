from tests.support.discovery import import_all

import_all("tests.agents")
