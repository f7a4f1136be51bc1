from django import template

from agentenkit.ui.views import browser_tools

register = template.Library()

register.simple_tag(browser_tools.call_json, name="agent_call_facts")
