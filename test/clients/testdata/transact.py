"""Runs the commands that txn_programs_test.go describes with librdkafka."""
import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

producers, addrs = [], []


def start(addr, transactional_id):
    producer = Producer({"bootstrap.servers": addr, "transactional.id": transactional_id})
    producer.init_transactions()
    producers.append(producer)
    addrs.append(addr)


def send(number, topic, partitions, value):
    producer, errors = producers[int(number)], []
    producer.list_topics(topic)  # or it would look the topic up only at its next scan, in a second
    for partition in range(int(partitions)):
        producer.produce(topic, value, partition=partition, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    for error in filter(None, errors):
        raise KafkaException(error)


def offset(number, group, topic, value):
    consumer = Consumer({"bootstrap.servers": addrs[int(number)], "group.id": group})
    metadata = consumer.consumer_group_metadata()
    consumer.close()
    producers[int(number)].send_offsets_to_transaction([TopicPartition(topic, 0, int(value))], metadata)


def read(addr, topic, partition, last):
    # librdkafka reads only what is committed by default.
    consumer = Consumer({"bootstrap.servers": addr, "group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, int(partition), 0)])
    values = []
    while last not in values:
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        values.append(message.value().decode())
    consumer.close()
    return " ".join(values)


commands = {
    "start": start,
    "begin": lambda number: producers[int(number)].begin_transaction(),
    "send": send,
    "offset": offset,
    "commit": lambda number: producers[int(number)].commit_transaction(),
    "abort": lambda number: producers[int(number)].abort_transaction(),
    "read": read,
}

for line in sys.stdin:
    name, *args = line.split()
    try:
        print("ok", commands[name](*args) or "")
    except KafkaException as e:
        print("error", e)
