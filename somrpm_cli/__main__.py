from somrpm_cli.main import main

main()
