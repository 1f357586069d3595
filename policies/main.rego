package pratique
