"""The child process that imports torch and a variant: jobs in, reports out."""
