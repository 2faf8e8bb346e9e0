#!/bin/bash
# Takes the same first words as the entrypoint of Flink's image.
export PATH="$FLINK_HOME/bin:$PATH"
# A local process must keep to its own address. In native mode Flink leaves these keys out of its file.
for key in ${LOCAL_ADDRESS:+jobmanager.bind-host taskmanager.bind-host taskmanager.host rest.bind-address}; do
  printf '\n%s: %s\n' "$key" "$LOCAL_ADDRESS" >>"$FLINK_CONF_DIR/config.yaml"
done
case $1 in
  jobmanager | taskmanager | standalone-job) exec "$1.sh" start-foreground "${@:2}" ;;
esac
exec "$@"
