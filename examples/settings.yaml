# The settings of the examples. `somrpm config` prints all that there are.
som:
  size: 16
color:
  palette: solid
