"""`python -m lagopt_fair`, which is how torchrun starts the command line."""

from ._cli import main

if __name__ == "__main__":
    main(prog_name="lagopt-fair")
