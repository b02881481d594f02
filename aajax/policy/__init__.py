"""What a policy is: operations, magnitude scales, the table and its file. No pixels here."""
