"""`theano.compile.profilemode`, whose work the flag `profile` has taken over."""

from theano.compile.mode import Mode


class ProfileMode(Mode):
    """Compiles as `Mode` does."""

    def print_summary(self, **options: object) -> None:
        print("Theano no longer profiles through ProfileMode. Run with THEANO_FLAGS=profile=True.")
