// exported yesterday
{"kind": "Pod"} #! error: invalid YAML: mapping values are not allowed in this context; // starts no comment in JSON or YAML
