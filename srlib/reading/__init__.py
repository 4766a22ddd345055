"""From users' tables and arguments to the engine's arrays, or to an error that names the fault."""
