# One outlet for each premium variety. The outlets are named in the line's settings.
default_outlet: recheck
rules:
  - outlet: medjool
    variety: Medjool
  - outlet: ajwa
    variety: Ajwa
  - outlet: sokari
    variety: [Sokari, Galaxy]
