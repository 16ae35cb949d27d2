from latchwork._cli import main

main()
