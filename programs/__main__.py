from skyiac.programs import main

main()
