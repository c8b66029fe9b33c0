"""Side-by-side benchmarks: `python -m benchmarks`.

plans says what to compare; trials measures it on the processes of pool, each of which serves one of
contenders/; programs/ has the steps and models that are written for several libraries;
targets, report and chart turn the results into verdicts, tables and a picture.
"""
