"""Prints the values of a topic as a member of a KIP-848 group: consume_librdkafka.py ADDR GROUP TOPIC [NAME=VALUE]..."""
import signal
import sys

from confluent_kafka import Consumer

addr, group, topic, *more = sys.argv[1:]
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
settings = {"bootstrap.servers": addr, "group.id": group, "group.protocol": "consumer", "auto.offset.reset": "earliest"}
consumer = Consumer(settings | dict(setting.split("=") for setting in more))
consumer.subscribe([topic])
try:
    while True:
        message = consumer.poll(0.1)
        if message is None:
            continue
        if message.error():
            sys.exit(str(message.error()))
        print(message.value().decode(), flush=True)
finally:
    consumer.close()
