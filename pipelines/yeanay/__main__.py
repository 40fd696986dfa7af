from yeanay.cli import main

main()
