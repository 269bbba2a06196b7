"""The entry point of the `mcp-client-compat` process."""

from mcp_client_compat._utils.lazy_imports import enable_lazy_imports
lazy from mcp_client_compat import cli


def main() -> None:
    enable_lazy_imports()
    cli.main(prog_name="mcp-client-compat")


if __name__ == "__main__":
    main()
