# Prints a greeting for the name that it is given.
greet() {
    echo "Goodbye, $1!"
}
