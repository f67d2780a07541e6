"""Prints the values of a topic as a member of a group: consume.py ADDR GROUP TOPIC."""
import signal
import sys

from kafka import KafkaConsumer

addr, group, topic = sys.argv[1:]
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
consumer = KafkaConsumer(topic, bootstrap_servers=addr, group_id=group, auto_offset_reset="earliest")
try:
    for record in consumer:
        print(record.value.decode(), flush=True)
finally:
    consumer.close()
