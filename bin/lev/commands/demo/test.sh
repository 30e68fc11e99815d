. ./greet.sh

got=$(greet world)
if [ "$got" != "Hello, world!" ]; then
    echo "FAIL: expected 'Hello, world!' but got '$got'"
    exit 1
fi
echo "PASS"
