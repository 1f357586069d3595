"""The command line. Each command imports what it needs when it runs, so that the others start quickly."""


def main() -> None:
    from pratique.cli.app import app

    app(prog_name="pratique")
