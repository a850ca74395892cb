"""What the server does, from enrolment to the delivered model."""
