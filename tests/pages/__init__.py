"""Host pages for the test site. The `urlpatterns` of every module here are served at the root."""
