from cldelegate.cli import main

main()
