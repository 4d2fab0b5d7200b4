from skyiac.provider.server import main

main()
