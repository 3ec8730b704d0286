from gleason_jax.cli.main import app

app(prog_name="gleason-jax")
