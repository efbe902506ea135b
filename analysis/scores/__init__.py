"""The study's statistics on anyone's scores, for `study compare`.

`sheet` reads a table into cells, `columns` and `directions` tell what a name says, `summaries` leaves out
means and totals, `tasks` gathers the rest and checks their scale, and `compare` gives the verdicts.
"""
