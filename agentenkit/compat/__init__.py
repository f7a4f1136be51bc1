"""All use of libraries' private or undocumented names, one module for each library. `tests/compat/` checks each."""
