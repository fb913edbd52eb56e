from somrpm_cli.cli import main

main()
