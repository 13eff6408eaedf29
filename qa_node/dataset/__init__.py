"""Write a data set: choose the studies, plan each change to the output folder, check the plan, and carry it out."""
