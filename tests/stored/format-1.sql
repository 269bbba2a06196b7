-- A usage file of format 1. Every later release must read it, so never edit this.
PRAGMA application_id = 1296257091;
PRAGMA user_version = 1;
CREATE TABLE calls (day, server, kind, tool, family, version, arguments, deprecated, caller, calls INTEGER, errors INTEGER, PRIMARY KEY (day, server, kind, tool, family, version, arguments, deprecated, caller)) WITHOUT ROWID;
CREATE TABLE notices (server, subject, tool, parameter, value, replacement, sunset, removed_in, message, last_seen, first_seen, PRIMARY KEY (server, subject, tool, parameter, value)) WITHOUT ROWID;
CREATE TABLE connected (day, server, PRIMARY KEY (day, server)) WITHOUT ROWID;
INSERT INTO calls VALUES ('2027-01-02', 'crm', 'tool', 's_v1', 's', '1', '["q"]', '[["tool", "", ""]]', 'agent.py:7', 3, 1);
INSERT INTO notices VALUES ('crm', 'tool', 's_v1', '', '', 's_v2', '2027-06-01', NULL, 'Deprecated.', '2027-01-02', '2027-01-02');
INSERT INTO connected VALUES ('2027-01-02', 'crm');
