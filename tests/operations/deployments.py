"""The quick start's project, deployed as docs/deployment.md says."""

import subprocess

import requests

from tests.docs.blocks import DOCS, blocks
from tests.install.projects import QUICKSTART, Project
from tests.support.processes import Server, free_port, program
from tests.support.services import Postgres, Redis
from tests.support.sites import Worker

PAGE = DOCS / "deployment.md"

# What Debian's nginx.conf has around a site, with everything in the project's folder.
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    types {{ text/css css; text/javascript js; image/svg+xml svg; }}
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    {site}
}}
"""
GUIDE = """

class Guide(Agent):
    name = "guide"
    access = "anyone"
    uploads = "anyone"
    tools = [whose_limits]
"""
TOOL = '''

@tool(idempotent=True)
def whose_limits(ctx: RunContext) -> str:
    """Tell a visitor the account that their limits count by."""
    return ctx.run.account
'''
SET_UP = """
from django.core.management import call_command

call_command("migrate")
call_command("collectstatic", interactive=False)
call_command("createsuperuser", interactive=False, username="sample", email="sample@example.com")
"""


class Deployment(Project):
    def start(self):
        self.public_port = free_port()
        self.url = f"https://127.0.0.1:{self.public_port}"
        self.postgres = self.enter_context(Postgres(self.directory))
        self.redis = self.enter_context(Redis(self.directory))
        database = {"PGHOST": "127.0.0.1", "PGPORT": str(self.postgres.port), "PGUSER": "postgres"}
        self.env |= database | {"PGDATABASE": "postgres", "REDIS_URL": self.redis.url}
        self.follow(QUICKSTART)
        for block in filter(lambda block: block.file, blocks(PAGE)):
            self.add(block.file, self.localised(block.code))
        self.add("mysite/agents.py", TOOL + GUIDE)
        self.shell(SET_UP)
        self.web = self.daphne("agentenkit.asgi:application")
        self.worker = self.start_worker("worker")
        self.start_nginx()
        self.web.wait_until_ready()
        self.worker.wait_until_ready()
        return self

    def localised(self, text):
        for written, here in {
            "/srv/mysite": str(self.directory),
            "127.0.0.1:8000": f"127.0.0.1:{self.port}",
            "listen 443": f"listen 127.0.0.1:{self.public_port}",
            "example.com": "127.0.0.1",
        }.items():
            text = text.replace(written, here)
        return text

    def start_worker(self, name):
        return self.spawn(Worker, name, "manage.py", "agentenkit_worker")

    def start_nginx(self):
        certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
        command = [
            program("openssl", package="openssl"),
            *certificate.split(),
            "-keyout",
            "key.pem",
            "-out",
            "cert.pem",
        ]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True)
        (site,) = blocks(PAGE, "nginx")
        self.add("nginx.conf", NGINX.format(site=self.localised(site.code)))
        nginx = program("nginx", "/usr/sbin/nginx", package="nginx")
        command = [nginx, "-e", "stderr", "-p", self.directory, "-c", "nginx.conf"]
        self.enter_context(Server(command, self.directory / "nginx.log", self.public_port))

    def http(self):
        """A visitor who has opened the chat."""
        session = self.enter_context(requests.Session())
        session.trust_env, session.verify = False, str(self.directory / "cert.pem")
        session.get(f"{self.url}/chat/?agent=guide", timeout=30).raise_for_status()
        session.headers.update({"X-CSRFToken": session.cookies["csrftoken"], "Origin": self.url})
        return session
