from skyiac.cli.app import main

main()
